"""Several runs to one purpose: options in, a typed result out."""
