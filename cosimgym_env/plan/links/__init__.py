"""The links between federates, and the order of steps that follows from them."""
