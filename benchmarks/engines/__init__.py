"""One module an engine. Each has the same names:

Record          the model that its runs work on
install()       creates whatever tables `migrate` does not
enqueue(keys)   starts a run for each new record, in the caller's transaction
serve(index)    is the body of a worker process, of which PROCESSES are launched
finished()      counts the runs that are complete by the engine's own books
"""
