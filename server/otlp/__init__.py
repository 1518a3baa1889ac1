"""The OTLP receiver: two encodings and two transports in front of one way to admit spans."""
