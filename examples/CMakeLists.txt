# cmake -S examples -B build/examples -DCMAKE_PREFIX_PATH=PREFIX && cmake --build build/examples
cmake_minimum_required(VERSION 3.13)
project(mxkeel_examples C CXX)

find_package(mxkeel 0.1 REQUIRED)

add_executable(predict predict.c)
target_link_libraries(predict mxkeel::mxkeel ${CMAKE_DL_LIBS})

add_executable(serve serve.cpp)
target_link_libraries(serve mxkeel::mxkeel)
