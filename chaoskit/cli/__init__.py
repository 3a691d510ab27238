"""The command line. Each command has a file that is named after it, which parses, calls and prints.

A command imports the lower layers only when it runs, so that --help answers at once.
"""
