"""What UniTRec gives the training loop."""
