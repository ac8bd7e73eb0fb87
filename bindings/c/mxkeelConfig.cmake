# Defines the target mxkeel::mxkeel.
get_filename_component(_mxkeel_prefix "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)
if(NOT TARGET mxkeel::mxkeel)
  add_library(mxkeel::mxkeel SHARED IMPORTED)
  set_target_properties(mxkeel::mxkeel PROPERTIES
    IMPORTED_LOCATION "${_mxkeel_prefix}/lib/libmxnet.so"
    IMPORTED_SONAME libmxnet.so
    INTERFACE_INCLUDE_DIRECTORIES "${_mxkeel_prefix}/include")
endif()
unset(_mxkeel_prefix)
