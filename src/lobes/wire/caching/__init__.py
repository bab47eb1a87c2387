"""Choosing a request's cache marks: `policy` weighs costs, `memory` knows what came again, and `plan` joins them."""
