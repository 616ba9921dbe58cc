executable('sanitized_client', 'sanitized_client.c',
  c_args: '-fsanitize=address', link_args: '-fsanitize=address', dependencies: [rdmacm, ibverbs])
