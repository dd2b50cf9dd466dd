"""What UIA gives the training loop."""
