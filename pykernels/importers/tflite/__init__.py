"""Translates TFLite files into graphs."""
