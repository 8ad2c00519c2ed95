"""The ROS 2 node. Only this package and `pan_ros.tools` import rclpy."""
