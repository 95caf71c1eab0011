"""Networks. Step 03 checks its input before TensorFlow loads, and step 04 does without it: `card`, `checkpoint`,
`fine_tuning`, `inputs`, `runtime` and `schedule` must not import it."""
