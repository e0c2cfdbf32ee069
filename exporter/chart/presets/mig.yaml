node:
  mig: true
