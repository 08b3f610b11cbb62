# Tests of stack capture.
