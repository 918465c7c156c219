version: v2
modules:
  - path: protos
lint:
  use:
    - STANDARD
    - COMMENT_MESSAGE
    - COMMENT_RPC
    - COMMENT_SERVICE
  except:
    # The service's published name is graphkiln.v1.Kiln.
    - SERVICE_SUFFIX
breaking:
  use:
    - FILE
