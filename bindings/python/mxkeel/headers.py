"""The headers in the form that cffi reads."""

import re

from .paths import include_path


def cdef() -> str:
    """The declarations of every function, for `cffi.FFI().cdef`."""
    headers = sorted(include_path().rglob("*.h"), key=lambda path: "types" not in path.name)
    text = "".join(path.read_text() for path in headers)
    text = re.sub(r"#ifdef __cplusplus.*?#endif|DEFAULT\(\w+\)", "", text, flags=re.S)
    # Of the preprocessor, cffi knows only constants.
    text = re.sub(r"^#(?!define \w+ \d+$).*", "", text, flags=re.M)
    # Two headers may declare one function or type of handle, which cffi refuses.
    declaration = r"(^(?:(?:const char \*|int )(?:MX|NN)[^;]*|typedef void \*\w+);)"
    return "".join(dict.fromkeys(re.split(declaration, text, flags=re.M)))
