#!/usr/bin/env bash
# The Dataflow Flex Template.
#
#   deploy/flex-template.sh build                         builds and pushes the image, and writes the template
#   deploy/flex-template.sh run CONFIG [OVERRIDES]        launches one job
#   deploy/flex-template.sh schedule CONFIG [OVERRIDES]   has Cloud Scheduler launch an incremental one every night
#
# CONFIG is a gs:// path. OVERRIDES is one argument, such as "output.hosts=8 task.max_length=256".
#
#   PROJECT, REGION   where jobs run
#   FOLDER            gs://BUCKET/PATH, for the template and Dataflow's staging and temporary files
#   IMAGE             such as REGION-docker.pkg.dev/PROJECT/REPOSITORY/tokenbeam:0.1.0
#   ACCOUNT           (schedule) the service account that launches the job and runs its workers
#   NAME              the job name; default tokenbeam
#   WHEN              (schedule) a cron expression in UTC; default 02:00 daily
#   KEEP              (schedule) the number of versions to retain; default 7
set -euo pipefail

script_directory=$(cd "$(dirname "$0")" && pwd)
: "${PROJECT:?}" "${REGION:?}" "${FOLDER:?}" "${IMAGE:?}" "${NAME:=tokenbeam}" "${WHEN:=0 2 * * *}" "${KEEP:=7}"
gcs_directory=${FOLDER%/}

build_template() {
    docker build --platform=linux/amd64 --tag="$IMAGE" "$script_directory/.."
    docker push "$IMAGE"
    gcloud dataflow flex-template build "$gcs_directory/template.json" --project="$PROJECT" \
        --image="$IMAGE" --sdk-language=PYTHON --metadata-file="$script_directory/metadata.json"
}

launch_job() {
    # ^;;^ makes ;; the separator, since an override may contain a comma.
    gcloud dataflow flex-template run "$NAME" --project="$PROJECT" --region="$REGION" \
        --template-file-gcs-location="$gcs_directory/template.json" \
        --temp-location="$gcs_directory/tmp" --staging-location="$gcs_directory/staging" \
        --parameters="^;;^config=${1:?CONFIG is required};;sdk_container_image=$IMAGE${2:+;;set=$2}"
}

schedule_job() {
    : "${ACCOUNT:?}" "${1:?CONFIG is required}"
    local request
    request=$(
        python3 - "$NAME" "$gcs_directory" "$IMAGE" "$ACCOUNT" "$1" "output.incremental=true output.keep=$KEEP${2:+ $2}" <<'EOF'
import json, sys
name, directory, image, account, config, overrides = sys.argv[1:]
print(json.dumps({"launchParameter": {
    "jobName": name,
    "containerSpecGcsPath": f"{directory}/template.json",
    "parameters": {"config": config, "set": overrides, "sdk_container_image": image},
    "environment": {"tempLocation": f"{directory}/tmp", "stagingLocation": f"{directory}/staging", "serviceAccountEmail": account},
}}))
EOF
    )
    gcloud scheduler jobs create http "$NAME" --project="$PROJECT" --location="$REGION" \
        --schedule="$WHEN" --time-zone=Etc/UTC --oauth-service-account-email="$ACCOUNT" \
        --uri="https://dataflow.googleapis.com/v1b3/projects/$PROJECT/locations/$REGION/flexTemplates:launch" \
        --http-method=POST --headers=Content-Type=application/json --message-body="$request"
}

case ${1:-} in
build) build_template ;;
run) launch_job "${@:2}" ;;
schedule) schedule_job "${@:2}" ;;
*)
    echo "Usage: $0 build | run CONFIG [OVERRIDES] | schedule CONFIG [OVERRIDES]" >&2
    exit 2
    ;;
esac
