name: aircraft
root: null  # downloaded if not given
image_size: 84
fit: stretch
boxes: true  # crop to the aircraft, given the original download
