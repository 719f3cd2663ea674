"""The jobs that users start: run, evaluate and fit."""
