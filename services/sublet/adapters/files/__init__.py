"""Every reader of a file that people write. What is wrong with one comes out as a `BadInputError`."""
