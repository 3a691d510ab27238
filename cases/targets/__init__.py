"""The bundled targets for third-party stores. Each is written as a user's own would be, and serves as an example.

A target tells the scripts how to start a store and talk to it while a trial executes, and when it is recovered.
"""
