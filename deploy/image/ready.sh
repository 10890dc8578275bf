#!/bin/bash
# The health check. It runs every few seconds, and bash starts in a hundredth of Python's time.
exec 3<>"/dev/tcp/127.0.0.1/${OODGATE_PORT:-8000}" || exit 1
printf 'GET /readyz HTTP/1.0\r\n\r\n' >&3
read -r _ status _ <&3
[ "$status" = 200 ]
