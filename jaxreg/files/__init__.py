"""Tables in; models and checkpoints in and out."""
