"""Small pictures for a report's first screen.

They are plain SVG. Shrunk to this size, Altair's figures cannot be read, and each costs a wait.
"""
