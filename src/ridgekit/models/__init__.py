"""Fitted models for every family: fitting, refitting, prediction and validation."""
