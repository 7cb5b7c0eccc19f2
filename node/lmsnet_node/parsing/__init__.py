"""What text means, the same in a file and in live lines: encodings, headers and numbers."""
