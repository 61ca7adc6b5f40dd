#!/bin/sh
# faketime names a semaphore after its process id, and fails if a killed process of that id has left one.
rm -f "/dev/shm/sem.faketime_sem_$$" "/dev/shm/faketime_shm_$$"
exec faketime "$@"
