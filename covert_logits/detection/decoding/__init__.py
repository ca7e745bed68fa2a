"""From one stretch of pairs to certified messages. `certify` is the way in."""
