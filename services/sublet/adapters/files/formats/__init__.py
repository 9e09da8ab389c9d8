"""The syntax of input files. `text` gives the lines, which the others parse as YAML, CSV or JSON."""
