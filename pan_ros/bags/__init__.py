"""Reading, writing and recovering ROS bags."""
