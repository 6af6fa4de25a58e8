"""tw.matmul as a torch operator, for the calls that torch must see. Plain inference calls never come here."""
