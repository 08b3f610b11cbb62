# Stack capture.
