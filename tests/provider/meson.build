shared_module('count_allocations', 'count_allocations.c')
