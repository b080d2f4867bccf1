"""The parts of the input `image_folder`."""
