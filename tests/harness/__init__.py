"""What the tests share.

`library`  which libmxnet.so is under test, and what it says about its operators
`oracle`   calls a function on real MXNet 1.9.1, in another process
`compare`  compares nested results
`process`  runs a snippet on our library in a fresh process
`native`   compiles and runs C programs
`keel`     limits, statistics and injected faults
`models`   networks and data that are the same on both libraries
`predictor` the predict API, on either library
`gpu`      steers the simulated GPU
`driver`   uses the CUDA driver as another library or program would
`progress` a pytest plugin for runs on a GPU that may be cut short
`sparse`   calls on sparse arrays
`sweeps`   fails each driver call of a training step in turn
`loops`    training loops in the usual styles
`loop_faults` breaks those at each point of a step
`rows`     the vocabulary of the tables in tests/operators
`calls`    calls operators with no frontend in between, for the sweeps
`trials`   runs a sweep in a forked process, and reports a crash or a hang
`allocation` fails each allocation of a task in turn
`prototypes` the functions of include/, and valid arguments for each
`encoders` image files of every layout
`seeds`    valid inputs for the parsers, to mutate
`cases`    runs one row on whichever library the process has loaded
"""
