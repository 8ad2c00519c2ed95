"""The corruption identification module (CIM): its inputs, its model and its temporal filter."""
