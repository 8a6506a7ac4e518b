#!/usr/bin/env python
from openclaw_gateway.cli import main

if __name__ == "__main__":
    main()
