"""What theory predicts. It imports no filter or protocol, so that it is an independent check on them."""
