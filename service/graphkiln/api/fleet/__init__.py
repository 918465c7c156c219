"""The processes of a fleet other than its front ends."""
