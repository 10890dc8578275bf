apiVersion: v2
name: oodgate
description: Image classification that knows when not to trust its classifier
version: 0.1.0
appVersion: 0.1.0
