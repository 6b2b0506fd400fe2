"""The reference of deformable attention."""
