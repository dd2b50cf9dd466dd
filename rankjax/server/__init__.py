"""`--mode=serve`: a workdir's model over HTTP."""
