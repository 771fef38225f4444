"""Reads input files as rows.

A file is split into ranges (`FileRange`), a range is read in blocks (`RawBlock`), and a block is parsed into rows
(`ParsedRows`). A task accesses those rows through a `Batch`. `formats.FORMATS` lists the readers.
"""
