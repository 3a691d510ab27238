"""What only `chaoskit run` needs: it loads a target, and has pytest run the case scripts as the pipeline's trials."""
