"""What the tests share.

`library`  which libmxnet.so is under test, and what it says about its operators
`oracle`   calls a function on real MXNet 1.9.1, in another process
`compare`  compares nested results
`process`  runs a snippet on our library in a fresh process
`native`   compiles and runs C programs
`keel`     limits, statistics and injected faults
`models`   networks and data that are the same on both libraries
`rows`     the vocabulary of the tables in tests/operators
`cases`    runs one row on whichever library the process has loaded
"""
