# What released commands mean. The first entry holds every key, and the others those that differ
# from it. What follows a bar is given to `lpjax resume`.
? ''
: {experiment: peaks, out: x, seed: 0, devices: 1, data_parallel: 1, processes: 1, coordinator: null,
  process_id: null, cluster: null, tensorboard: false, data.name: peaks, data.train_size: 5000, data.validation_size: 1000,
  data.seed: 0, model.name: dense, model.depth: 64, model.width: 16, model.t_final: 5.0, model.activation: tanh,
  solver.name: mgrit, solver.factor: 4, solver.coarse: sum, solver.relaxation: F, solver.levels: null,
  solver.max_iterations: 32, solver.rtol: 0.01, solver.on_failure: serial, solver.recompute: null,
  solver.vectorize: null, solver.border: null, adjoint.name: mgrit, adjoint.factor: 4, adjoint.coarse: sum,
  adjoint.relaxation: F, adjoint.levels: null, adjoint.max_iterations: 32, adjoint.rtol: 0.01, adjoint.on_failure: serial,
  adjoint.recompute: null, adjoint.vectorize: null, adjoint.border: null, optimizer.learning_rate: 0.02,
  optimizer.warmup: 0.05, optimizer.clip_norm: 1.0, optimizer._target_: optax.adam, multilevel.method: null,
  multilevel.levels: 3, multilevel.steps: 300, train.steps: 1500, train.batch_size: 100, train.validate_every: 300,
  train.checkpoint_every: null, train.warm_start: false, train.tikhonov: 0.0, train.time_derivative: 0.0,
  train.progress: true}
experiment=char_rnn: {experiment: char_rnn, data.name: text, data.path: null, data.context: 8192,
  data.validation_share: 0.1, model.name: char_rnn, model.width: 32, model.layers: 1, solver.name: auto,
  adjoint.name: auto, train.steps: 400, train.batch_size: 2, train.validate_every: 100}
experiment=convnet: {experiment: convnet, data.name: fashion_mnist, data.path: null, model.name: convnet,
  model.depth: 16, model.t_final: 1.0, model.keep: 0.9, solver.levels: 2, adjoint.levels: 2, optimizer.learning_rate: 0.005,
  train.batch_size: 64, train.validate_every: 500}
experiment=fashion_mnist: {experiment: fashion_mnist, data.name: fashion_mnist, data.path: null, model.name: conv,
  model.depth: 16, model.t_final: 1.0, model.opening_size: 7, model.opening_stride: 4, optimizer.learning_rate: 0.005,
  train.steps: 3000, train.batch_size: 32, train.validate_every: 500}
experiment=flax: {experiment: flax, model.name: flax, model.depth: 32, model.t_final: 2.0, model.dropout: 0.05,
  solver.levels: 2, adjoint.levels: 2, train.steps: 1000, train.validate_every: 250}
experiment=gru: {experiment: gru, data.name: ucr, data.series: OSULeaf, data.path: null, model.name: gru,
  model.width: 32, model.layers: 1, model.implicit: true, model.pool: mean, solver.name: auto, adjoint.name: auto,
  optimizer.learning_rate: 0.01, train.steps: 400, train.batch_size: 20, train.validate_every: 200}
experiment=indian_pines: {experiment: indian_pines, data.name: indian_pines, data.path: null, data.validation_share: 0.2,
  model.depth: 32, model.width: 48, optimizer.learning_rate: 0.005, train.steps: 3000, train.validate_every: 500}
experiment=mg_opt: {experiment: mg_opt, optimizer.learning_rate: 0.01, multilevel.method: mg_opt,
  train.steps: 300, train.validate_every: 100}
experiment=nested_iteration: {experiment: nested_iteration, multilevel.method: nested_iteration, multilevel.steps: 500,
  train.steps: 500, train.validate_every: 100}
experiment=neural_ode: {experiment: neural_ode, model.name: neural_ode, model.depth: 16, model.method: rk4,
  model.weights: spline, model.knots: 6, model.degree: 3, solver.levels: 2, adjoint.levels: 2, train.steps: 1000,
  train.validate_every: 250}
experiment=peaks: {}
experiment=resnet:
  experiment: resnet
  data.name: fashion_mnist
  data.path: null
  model.name: resnet
  model.depth: 8
  model.widths: [12, 24]
  model.t_final: 1.0
  model.block: single
  model.buffer: [0, 0]
  model.opening_stride: 2
  model.pool: 1
  solver.factor: 2
  solver.levels: 2
  adjoint.factor: 2
  adjoint.levels: 2
  optimizer.learning_rate: 0.006
  train.steps: 1800
  train.batch_size: 64
  train.validate_every: 600
experiment=transformer:
  experiment: transformer
  data.name: text
  data.path: null
  data.context: 32
  data.validation_share: 0.1
  model.name: transformer
  model.depth: 32
  model.width: 32
  model.heads: 2
  model.t_final: 4.0
  model.dropout: 0.0
  model.buffer: [0, 0]
  solver.levels: 2
  adjoint.levels: 2
  optimizer.learning_rate: 0.01
  train.steps: 400
  train.batch_size: 16
  train.validate_every: 200
experiment=gru solver.max_iterations=2: {experiment: gru, data.name: ucr, data.series: OSULeaf, data.path: null,
  model.name: gru, model.width: 32, model.layers: 1, model.implicit: true, model.pool: mean, solver.coarse: mean,
  solver.relaxation: FCF, solver.levels: 3, solver.max_iterations: 2, adjoint.coarse: mean, adjoint.relaxation: FCF,
  adjoint.levels: 3, adjoint.max_iterations: 2, optimizer.learning_rate: 0.01, train.steps: 400, train.batch_size: 20,
  train.validate_every: 200}
experiment=gru adjoint=serial: {experiment: gru, data.name: ucr, data.series: OSULeaf, data.path: null,
  model.name: gru, model.width: 32, model.layers: 1, model.implicit: true, model.pool: mean, solver.coarse: mean,
  solver.relaxation: FCF, solver.levels: 3, adjoint.name: serial, optimizer.learning_rate: 0.01, train.steps: 400,
  train.batch_size: 20, train.validate_every: 200}
experiment=char_rnn solver=mgrit: {experiment: char_rnn, data.name: text, data.path: null, data.context: 8192,
  data.validation_share: 0.1, model.name: char_rnn, model.width: 32, model.layers: 1, train.steps: 400,
  train.batch_size: 2, train.validate_every: 100}
experiment=resnet solver=mgrit model.widths=[4,8] adjoint.factor=8:
  experiment: resnet
  data.name: fashion_mnist
  data.path: null
  model.name: resnet
  model.depth: 8
  model.widths: [4, 8]
  model.t_final: 1.0
  model.block: single
  model.buffer: [0, 0]
  model.opening_stride: 2
  model.pool: 1
  solver.factor: 2
  solver.levels: 2
  adjoint.factor: 8
  adjoint.levels: 2
  optimizer.learning_rate: 0.006
  train.steps: 1800
  train.batch_size: 64
  train.validate_every: 600
experiment=resnet solver=newton adjoint=chunks solver.rtol=1e-3:
  experiment: resnet
  data.name: fashion_mnist
  data.path: null
  model.name: resnet
  model.depth: 8
  model.widths: [12, 24]
  model.t_final: 1.0
  model.block: single
  model.buffer: [0, 0]
  model.opening_stride: 2
  model.pool: 1
  solver.name: newton
  solver.jacobian: dense
  solver.max_iterations: 64
  solver.rtol: 0.001
  adjoint.name: chunks
  adjoint.count: null
  adjoint.overlap: null
  adjoint.max_iterations: 64
  adjoint.rtol: 0.001
  optimizer.learning_rate: 0.006
  train.steps: 1800
  train.batch_size: 64
  train.validate_every: 600
experiment=indian_pines model=flax ~optimizer.learning_rate: {experiment: indian_pines, data.name: indian_pines,
  data.path: null, data.validation_share: 0.2, model.name: flax, model.depth: 32, model.t_final: 2.0,
  model.dropout: 0.05, optimizer.learning_rate: 0.01, train.steps: 3000, train.validate_every: 500}
+solver=serial ++adjoint=mgrit +seed=3 ++model.depth=7 seed=4: {seed: 4, model.depth: 7, solver.name: serial}
data=table data.label=price,rent data.path=2024 data.ignore=[id,0] data.decimal=comma:
  data.name: table
  data.path: '2024'
  data.label: price,rent
  data.columns: null
  data.ignore: [id, 0]
  data.task: null
  data.validation_share: 0.2
  data.standardize: true
  data.match_case: false
  data.decimal: comma
  data.header: null
  data.encoding: null
data=table data.label=-1 data.path=null: {data.name: table, data.path: null, data.label: '-1', data.columns: null,
  data.ignore: null, data.task: null, data.validation_share: 0.2, data.standardize: true, data.match_case: false,
  data.decimal: null, data.header: null, data.encoding: null}
'"train={steps:3,tikhonov:2}" model.width=${model.depth} train.batch_size=null': {model.width: 64,
  train.steps: 3, train.batch_size: null, train.tikhonov: 2.0}
optimizer._target_=optax.sgd optimizer.momentum=0.9 optimizer.learning_rate=1: {optimizer.learning_rate: 1.0,
  optimizer._target_: optax.sgd, optimizer.momentum: 0.9}
'"optimizer={_target_:optax.adamw,weight_decay:0.1}"': {optimizer._target_: optax.adamw, optimizer.weight_decay: 0.1}
optimizer.learning_rate._target_=optax.constant_schedule optimizer.learning_rate.value=0.1: {optimizer.learning_rate._target_: optax.constant_schedule,
  optimizer.learning_rate.value: 0.1}
model=custom model.step._target_=a.b model.step.sizes=[1,2] model.init._target_=a.c:
  model.name: custom
  model.step._target_: a.b
  model.step.sizes: [1, 2]
  model.init._target_: a.c
  model.opening_activation: tanh
experiment=mine: {experiment: mine, data.train_size: 40, data.validation_size: 20, model.width: 64,
  model.activation: relu, solver.factor: 2, solver.coarse: mean, adjoint.factor: 2, adjoint.coarse: mean,
  adjoint.rtol: 0.3}
experiment=mine solver=tight optimizer=heavy ~model.width: {experiment: mine, data.train_size: 40,
  data.validation_size: 20, model.activation: relu, solver.rtol: 1.0e-06, adjoint.rtol: 1.0e-06, optimizer.learning_rate: 0.01,
  optimizer._target_: optax.sgd, optimizer.momentum: 0.9}
experiment=mine solver=pipeline model=gru data=text: {experiment: mine, data.name: text, data.path: null,
  data.context: 32, data.validation_share: 0.1, model.name: gru, model.width: 32, model.layers: 1,
  model.implicit: true, model.pool: mean, solver.name: pipeline, solver.microbatches: 4, adjoint.name: pipeline,
  adjoint.microbatches: 4}
experiment=mine adjoint=mgrit model=dense: {experiment: mine, data.train_size: 40, data.validation_size: 20,
  solver.factor: 2, solver.coarse: mean, adjoint.factor: 2, adjoint.coarse: mean}
solver.rtol=0.001 adjoint.rtol=0.1 | solver.factor=2 solver.rtol=0.5 model.depth=64 experiment=peaks: {
  solver.factor: 2, solver.rtol: 0.5, adjoint.factor: 2, adjoint.rtol: 0.1}
solver.levels=2 | solver=mgrit data=peaks model=dense train.steps=9 ~optimizer.learning_rate: {solver.levels: 2,
  adjoint.levels: 2, optimizer.learning_rate: 0.01, train.steps: 9}
solver.levels=2 adjoint.rtol=0.1 | solver=chunks solver.count=4: {solver.name: chunks, solver.count: 4,
  solver.overlap: null, solver.rtol: null, adjoint.name: chunks, adjoint.count: 4, adjoint.overlap: null,
  adjoint.rtol: null}
solver.levels=2 adjoint.rtol=0.1 | adjoint=mgrit solver.levels=3: {solver.levels: 3, adjoint.levels: 2,
  adjoint.rtol: 0.1}
solver.levels=2 | adjoint=newton: {solver.levels: 2, adjoint.name: newton, adjoint.jacobian: dense}
solver.levels=2 | solver=tight optimizer=heavy: {solver.rtol: 1.0e-06, adjoint.rtol: 1.0e-06, optimizer.learning_rate: 0.01,
  optimizer._target_: optax.sgd, optimizer.momentum: 0.9}
solver=serial adjoint=mgrit adjoint.factor=2 | solver=mgrit solver.rtol=0.5: {solver.rtol: 0.5, adjoint.factor: 2}
experiment=gru | solver=mgrit: {experiment: gru, data.name: ucr, data.series: OSULeaf, data.path: null,
  model.name: gru, model.width: 32, model.layers: 1, model.implicit: true, model.pool: mean, optimizer.learning_rate: 0.01,
  train.steps: 400, train.batch_size: 20, train.validate_every: 200}
processes=2 devices=2 | devices=3: {devices: 3}
