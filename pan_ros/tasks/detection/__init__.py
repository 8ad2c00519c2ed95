"""Object detection with ultralytics' YOLO models."""
