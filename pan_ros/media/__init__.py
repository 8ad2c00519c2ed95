"""Image files, video files, webcams and resizing."""
