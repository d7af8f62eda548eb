"""Plain torch modules from features to forecast distributions."""
