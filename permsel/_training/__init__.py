"""Trainers, which supply the model of each fold: the user's, a prefitted or the default one."""
