"""The scaler's state of each grid."""
