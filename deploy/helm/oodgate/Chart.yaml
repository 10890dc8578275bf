apiVersion: v2
name: oodgate
description: Image classification that knows when not to trust its classifier
version: 0.3.0
appVersion: 0.3.0
