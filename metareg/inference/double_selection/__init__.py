"""Tests of any predictor that hold although the data chose the controls."""
