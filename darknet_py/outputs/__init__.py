"""Where detections go: tables, JSON, CSV, pictures, video, labels and crops."""
