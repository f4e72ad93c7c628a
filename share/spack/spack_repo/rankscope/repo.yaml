repo:
  namespace: rankscope
  api: v2.0
